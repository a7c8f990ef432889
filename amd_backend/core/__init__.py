"""What all primitives stand on: types, layouts, arrays, plans and executors."""
