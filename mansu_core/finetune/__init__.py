"""The plain fine-tuning loop that `teach`, relearning and `revoke` share, and the losses that both jobs use."""
