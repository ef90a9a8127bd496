"""Readers of public corpora, as they are distributed.

Each `read_` function returns all utterances with `name`, `audio_path`, `label`, `split` (train,
dev or eval), `generator`, `speaker` and `recording` (the original that a file was made from). The
last two are empty where the format does not tell.
"""
