"""How long an estimate of a large model takes, beside importing PyTorch and Transformers."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import fresh
from common import headline, median_of

LLAMA_70B = {"model_type": "llama", "hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
LLAMA_70B |= {"num_attention_heads": 64, "num_key_value_heads": 8, "vocab_size": 128256}
LLAMA_70B["max_position_embeddings"] = 131072
CASES = {
    "70 B on 8 chips": (LLAMA_70B, "--chips 8 --prompt-tokens 4096"),
    "ten times the layers and chips": (LLAMA_70B | {"num_hidden_layers": 800}, "--chips 80 --prompt-tokens 4096"),
    "ten times the context": (LLAMA_70B, "--chips 8 --prompt-tokens 40960"),
    "DeepSeek-V3 on 1,024 chips": ({"model_type": "deepseek_v3"}, "--chips 1024 --batch 4096 --prompt-tokens 4000"),
}


def _usage(*arguments):
    command = [sys.executable, fresh.__file__, sys.executable, *arguments]
    return fresh.Usage(*json.loads(subprocess.check_output(command)))


def serving():
    """CPU time of the whole command on `h100`: the median of three runs each."""
    with tempfile.TemporaryDirectory() as root:
        runs = {"import": lambda: _usage("-c", "import torch, transformers")}
        for number, (name, (config, flags)) in enumerate(CASES.items()):
            (folder := Path(root, str(number))).mkdir()
            (folder / "config.json").write_text(json.dumps(config))
            arguments = ["-m", "macgrid", "model", str(folder), "--chip", "h100", "--tokens", "64", *flags.split()]
            runs[name] = lambda arguments=arguments: _usage(*arguments)
        usages = median_of(3, runs)
    imports = usages.pop("import").cpu_seconds
    print(f"importing: {imports:.2f} s")
    for name, usage in usages.items():
        headline(f"{name}, {usage.cpu_seconds:.2f} s", usage.cpu_seconds / imports, "times the import")
