"""Programs of fused ops, and the executors that replay them."""
