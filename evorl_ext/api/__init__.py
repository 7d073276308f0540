"""What Python programs call: training, and a run as an object."""
