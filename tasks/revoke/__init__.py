"""The steps of `mansu revoke`."""
