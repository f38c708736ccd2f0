"""The truth about a segmentation: a mask for each image, or a reviewer's verdict on it."""
