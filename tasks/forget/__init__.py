"""The steps of `mansu forget` and `mansu verify`."""
