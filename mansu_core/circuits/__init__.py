"""Where a fact is held and whether that changed: EAP-IG attribution, the Fisher mask and CAD."""
