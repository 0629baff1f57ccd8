# fourfold index docs/ --index examples/declared/manual.db
# fourfold run --agent examples/declared/rag.yaml --config examples/declared/config.yaml "What is a lease?"
name: manual
type: conversational_flow
tools:
  - type: VectorDBTool
    name: passages
    parameters:
      model_id: minilm
      index: manual
      doc_size: 4
      input: ${parameters.question}
  - type: MLModelTool
    parameters:
      model_id: chat
      prompt: |
        Answer from these passages, or say that they do not tell.
        ${parameters.passages.output}
        ${parameters.chat_history}
        Question: ${parameters.question}
