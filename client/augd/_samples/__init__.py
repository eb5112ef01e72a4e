"""Reading the samples that users bring, and handing them back in the same form."""
