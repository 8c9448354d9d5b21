"""The service behind HTTP, for `stampede serve`."""
