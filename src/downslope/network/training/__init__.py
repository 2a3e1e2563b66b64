"""The one training loop. `api.train` checks the arguments, and `trainer.Trainer` runs them."""
