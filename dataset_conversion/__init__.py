"""Brain-tumour downloads to nnU-Net raw datasets."""
