"""One adapter for each array library. Only these know how it describes an array and a stream."""
