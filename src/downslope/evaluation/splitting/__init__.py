"""Which rows are held out: the one splitter, and the checks that tell it what belongs together."""
