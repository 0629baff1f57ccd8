# fourfold run --agent examples/declared/calculator.yaml "6 * 7"
name: calculator
type: flow
tools:
  - type: calculator
    parameters:
      expression: ${parameters.question}
