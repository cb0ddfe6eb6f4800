"""`mansu`'s edit for whole subjects. At a name's tokens, a few early MLPs overwrite the hidden state with a stranger's.
It follows MEMIT (Meng et al., arXiv:2210.07229), with a target that needs no optimising."""
