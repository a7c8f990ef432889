"""Maps: each element of the result comes from one place in each input."""
