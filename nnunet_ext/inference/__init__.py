"""The `segment` command's pipeline. Start at `segmenter.Segmenter`."""
