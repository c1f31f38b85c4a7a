# Copy into mesh.yaml, then give a node `agent: local`. Choose a model that can call tools.
# Ollama may silently drop what overflows its context, which is 4,096 tokens on most machines. Start it with
# OLLAMA_CONTEXT_LENGTH=64000, and give the same number here.
agents:
  local:
    model: openai/qwen3:8b # through Ollama's OpenAI-compatible endpoint; llama.cpp and vLLM work the same way
    api_base: http://127.0.0.1:11434/v1
    price: {input: 0, output: 0} # free, rather than unpriced
    max_tokens: 4096
    context_tokens: 64000
