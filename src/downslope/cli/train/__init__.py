"""`downslope train` and `downslope demo`."""
