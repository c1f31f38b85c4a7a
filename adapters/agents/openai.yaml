# Copy into mesh.yaml, then give a node `agent: gpt`.
agents:
  gpt:
    model: openai/gpt-6.2-sol
    api_key_env: OPENAI_API_KEY
    max_tokens: 16000 # reasoning counts toward it
