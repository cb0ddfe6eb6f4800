"""`mansu forget`, which answers a deletion request, and `mansu verify`, which tests a model against all so far."""
