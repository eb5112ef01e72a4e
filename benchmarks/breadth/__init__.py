"""Every transform and some whole recipes, on data drawn from a seed, against the fastest other way to do the work."""
