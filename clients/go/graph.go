package opserve

import "slices"

// A Graph is several steps that run in one request.
type Graph struct {
	Inputs  map[string]Input
	Steps   []GraphStep
	Outputs []string // nil: every step
	Floats  bool     // whether {n} matches only float arrays
}

// A GraphStep is a [Step] or an [ExpressionStep].
type GraphStep interface {
	// fields returns the step as the server reads it.
	fields() Args
}

// A Step is one op in a [Graph].
type Step struct {
	Name   string
	Op     string
	Inputs []string // names of the graph's inputs and of earlier steps
	Args   Args
	Store  string // an upload to keep the value as; the step is then left out of the outputs
}

// An ExpressionStep is a step that is written as text.
type ExpressionStep struct {
	Name  string
	Text  string
	Store string // as in Step
}

// Expression returns the step for a text such as "max(abs(a - b))".
func Expression(name, text string) ExpressionStep {
	return ExpressionStep{Name: name, Text: text}
}

// StoredAs returns the same step, with its value kept as the upload of this name.
func (step Step) StoredAs(name string) Step {
	step.Store = name
	return step
}

// StoredAs returns the same step, with its value kept as the upload of this name.
func (step ExpressionStep) StoredAs(name string) ExpressionStep {
	step.Store = name
	return step
}

func (step Step) fields() Args {
	return withStore(step.Args.with(Args{"name": step.Name, "op": step.Op, "inputs": step.Inputs}), step.Store)
}

func (step ExpressionStep) fields() Args {
	return withStore(Args{"name": step.Name, "expression": step.Text}, step.Store)
}

func withStore(fields Args, upload string) Args {
	if upload != "" {
		fields["store"] = upload
	}
	return fields
}

func (graph Graph) request() Args {
	steps := make([]Args, len(graph.Steps))
	for i, step := range graph.Steps {
		steps[i] = step.fields()
	}
	request := Args{"inputs": graph.Inputs, "steps": steps, "outputs": graph.Outputs}
	if graph.Floats {
		request["floats"] = true
	}
	return request
}

// writes says whether running the graph changes an upload.
func (graph Graph) writes() bool {
	return slices.ContainsFunc(graph.Steps, func(step GraphStep) bool { return step.fields()["store"] != nil })
}
