agents: [calculator.yaml, rag.yaml]
models:
  chat: anthropic:claude-opus-5-6
embedders:
  minilm: local
indexes:
  manual: manual.db
