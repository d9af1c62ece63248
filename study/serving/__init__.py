"""A language model on many chips, from its configuration alone. It imports no PyTorch, so a sweep's workers need none.

anatomy    what a server does for one token, as `pytorch.dissection` finds it
job        the anatomy on some chips, with its formats and its split
passes     the ops of one pass through the model on one chip, and their time
memory     what each chip holds
phases     prefill, decode and a training step
splits     which ones fit
estimate   all of that for one demand
"""
