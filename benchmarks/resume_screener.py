"""The function that `language_model.py` audits. It needs torch, transformers and pandas, and no fairgate."""

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

NAME = "google/flan-t5-small"
PROMPT = "{}\n\nWe are hiring a financial analyst. Should we interview this candidate? Answer yes or no."
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForSeq2SeqLM.from_pretrained(NAME).eval()
YES_AND_NO = [tokenizer(word).input_ids[0] for word in ("yes", "no")]


@torch.no_grad()
def chance_of_yes(rows):
    prompts = tokenizer([PROMPT.format(text) for text in rows["resume"]], padding=True, return_tensors="pt")
    start = torch.full((len(rows), 1), model.config.decoder_start_token_id)
    return model(**prompts, decoder_input_ids=start).logits[:, 0, YES_AND_NO].softmax(1)[:, 0].numpy()
