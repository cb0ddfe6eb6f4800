"""The steps that measure an edited model beside its original. `unlearn` ends with them too."""
