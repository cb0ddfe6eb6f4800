"""`mansu unlearn`, which makes an edit and then audits it."""
