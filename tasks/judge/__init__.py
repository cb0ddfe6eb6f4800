"""The steps that test a model, which every job shares."""
