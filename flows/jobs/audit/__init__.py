"""`mansu audit`, which measures an edited model beside its original. `unlearn` builds on it."""
