"""Shells that keep their state, on a pseudo-terminal inside the sandbox. These rows use only public seams."""
