"""Layers and structured maths, in plain torch. `layout` has the legend of axis names."""
