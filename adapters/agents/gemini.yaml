# Copy into mesh.yaml, then give a node `agent: flash`.
agents:
  flash:
    model: gemini/gemini-3.8-flash
    api_key_env: GEMINI_API_KEY
    max_tokens: 16000 # thinking counts toward it
