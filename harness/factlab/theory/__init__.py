"""Rate-distortion bounds, and the codes that are measured against them."""
