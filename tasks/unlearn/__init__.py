"""The steps that make the edit of `mansu unlearn`."""
