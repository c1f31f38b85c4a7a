"""One run of one agent on one memo: prompt, tools, gate and budget."""
