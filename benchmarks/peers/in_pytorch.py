"""A `Case` in PyTorch."""

import torch
from torch import nn

from downslope import layers as L

ACTIVATIONS = {
    **{"relu": nn.ReLU(), "sigmoid": nn.Sigmoid(), "tanh": nn.Tanh(), "selu": nn.SELU()},
    **{"silu": nn.SiLU(), "gelu": nn.GELU("tanh"), "mish": nn.Mish(), "identity": nn.Identity()},
}


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def _modules(node, values):
    layer, shape = node.layer, node.input_shape
    arrays = {name: torch.tensor(slot.view(values)) for name, slot in node.slots}
    match layer:
        case L.Dense() | L.Conv():
            weights = arrays["weights"]
            if isinstance(layer, L.Conv):
                module = nn.Conv2d(
                    shape[2], layer.filters, layer.kernel_size, layer.stride, layer.padding
                )
                weights = weights.permute(3, 2, 0, 1)
            else:
                module = nn.Linear(*weights.shape)
                # An image's channels come first here.
                weights = weights.reshape(*shape, -1).movedim(-2, 0).reshape(weights.shape).T
            module.weight.data, module.bias.data = weights.contiguous(), arrays["biases"]
            return [nn.Flatten()] * (isinstance(layer, L.Dense) and len(shape) > 1) + [module]
        case L.Activation():
            return [ACTIVATIONS[layer.name]]
        case L.Dropout():
            return [nn.Dropout(layer.rate)]
        case L.BatchNorm():
            return [(nn.BatchNorm2d if len(shape) > 1 else nn.BatchNorm1d)(shape[-1])]
        case L.LayerNorm():
            return [nn.LayerNorm(shape)]
        case L.Residual():
            return [
                Residual(*(module for inner in node.inner for module in _modules(inner, values)))
            ]
        case L.AveragePool(size=None):
            return [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        case L.MaxPool() | L.AveragePool():
            kind = nn.MaxPool2d if isinstance(layer, L.MaxPool) else nn.AvgPool2d
            return [kind(layer.size, layer.stride)]


def _model_and_inputs(case, X, channels_last):
    start, inputs = case.network(), torch.from_numpy(X)
    modules = [module for node in start.structure.nodes for module in _modules(node, start.values)]
    model = nn.Sequential(*modules).to(inputs.dtype)
    if X.ndim < 4:
        return model, inputs, lambda x: x
    if channels_last:
        return model.to(memory_format=torch.channels_last), inputs, lambda x: x.permute(0, 3, 1, 2)
    return model, inputs.permute(0, 3, 1, 2).contiguous(), lambda x: x


def _optimizers(case, model):
    if case.rule != "muon":
        rule = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[case.rule]
        return [rule(model.parameters(), case.rate, fused=True)]
    hidden = [p for p in model.parameters() if p.ndim == 2][:-1]
    others = [p for p in model.parameters() if not any(p is matrix for matrix in hidden)]
    return [
        torch.optim.Muon(hidden, case.rate, weight_decay=0, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(others, case.rate, betas=(0.95, 0.999), fused=True),
    ]


def with_pytorch(case, X, y, threads, compiled=False, loss=None, channels_last=False):
    model, inputs, arranged = _model_and_inputs(case, X, channels_last)
    optimizers, targets = _optimizers(case, model), torch.from_numpy(y)
    loss = loss or (nn.functional.mse_loss if case.regression else nn.functional.cross_entropy)

    def batch_loss(rows):
        return loss(model(arranged(inputs.index_select(0, rows))), targets.index_select(0, rows))

    if compiled:
        torch.compiler.reset()
        batch_loss = torch.compile(batch_loss, dynamic=False)

    def epoch():
        torch.set_num_threads(threads)
        losses = []
        for rows in torch.randperm(len(X)).split(case.batch):
            model.zero_grad()
            value = batch_loss(rows)
            value.backward()
            for optimizer in optimizers:
                optimizer.step()
            losses.append(value.detach())
        return torch.stack(losses).mean().item()

    return epoch


def pytorch_predictor(case, X, threads, block, channels_last):
    """Gives the outputs for all of X, `block` rows at a time."""
    model, inputs, arranged = _model_and_inputs(case, X, channels_last)
    model.eval()

    @torch.inference_mode()
    def predict():
        torch.set_num_threads(threads)
        return torch.cat([model(arranged(part)) for part in inputs.split(block)]).numpy()

    return predict
