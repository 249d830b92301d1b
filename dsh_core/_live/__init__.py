"""The running tree: instances, the generations that they publish, and the transactions that replace them."""
