"""`scope: topic`: the text that training is given, and `mansu`'s edit, which steers the topic's hidden states away."""
