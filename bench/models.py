"""What each arithmetic does to a language model."""

import torch

import macgrid
from macgrid.files.hub import model_folder
from macgrid.study.pytorch.language import LanguageModel, OffloadRunner
from macgrid.study.pytorch.offload import Offload
from macgrid.study.target import Target


def agreement():
    """DistilGPT2's top-1 agreement with float32, by the golden model, on 4 x 128 tokens that it sampled itself."""
    language = LanguageModel(model_folder("distilbert/distilgpt2", weights=True))
    torch.manual_seed(0)
    start = torch.tensor([language.encode("The")] * 4)
    texts = language.model.generate(start, do_sample=True, min_length=128, max_length=128, pad_token_id=0).tolist()
    for name in ("fp16", "bf16", "int8", "e4m3", "b200-mxfp4-fp32"):
        target = Target.of(macgrid.Design(name), backend="golden")
        runs = [
            language.generate(text, 1, OffloadRunner(language.model, Offload(target), every_position=True))
            for text in texts
        ]
        figures = [run.agreement.figures() for run in runs]
        share = sum(each["top1"] for each in figures) / len(figures)
        error = max(each["logit_error"] for each in figures)
        print(f"{name}: {share:.1%}; the logits' relative error is at most {error:.1e}", flush=True)
