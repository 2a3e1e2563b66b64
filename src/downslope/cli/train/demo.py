"""`downslope demo`."""

from downslope.cli.arguments import Demo, Train
from downslope.cli.destinations import require_writable, writing
from downslope.cli.train.datasets import array_dataset
from downslope.cli.train.training import Training
from downslope.data.arrays import Arrays
from downslope.report.pictures import write_overview


def demo(command: Demo, arguments: list[str]) -> None:
    from sklearn.datasets import load_digits

    outputs = {"--picture": command.picture, "--report": command.report, "--model": command.model}
    require_writable(outputs, [])
    shared = {name: value for name, value in vars(command).items() if name != "picture"}
    train = Train(data="scikit-learn's handwritten digits", target="digit", **shared)
    training, digits = Training(train, arguments), load_digits()
    arrays = Arrays(digits.data, digits.target, None, None, digits.images.shape[1:])
    run = training.run(array_dataset(arrays, train, training.transcript))
    with writing(command.picture):
        write_overview(command.picture, run)
    training.transcript.say("Picture", str(command.picture), picture=str(command.picture))
    training.transcript.close()
