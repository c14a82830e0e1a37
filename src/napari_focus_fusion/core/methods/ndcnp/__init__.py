"""The coupled neural P system of ND-CNPFuse."""
