package dev.dragonet;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/** Describes a method's inputs and outputs. Both are flat lists, in the order that `dragonet inspect` shows. */
public final class Method {
  final int index;
  private final String name;
  private final List<TensorInfo> inputs;
  private final List<TensorInfo> outputs;
  private final List<TensorInfo> examples;

  Method(long program, int index, String name) {
    this.index = index;
    this.name = name;
    inputs = ports(program, Native.INPUTS);
    outputs = ports(program, Native.OUTPUTS);
    examples = ports(program, Native.EXAMPLES);
  }

  /** Returns the method's name, such as "forward". */
  public String getName() {
    return name;
  }

  /** Returns the inputs' names, dtypes and shapes. */
  public List<TensorInfo> getInputs() {
    return inputs;
  }

  /** Returns the outputs' names, dtypes and shapes. */
  public List<TensorInfo> getOutputs() {
    return outputs;
  }

  /** Returns the inputs with the shapes that their examples had at compile time. */
  public List<TensorInfo> getExamples() {
    return examples;
  }

  @Override
  public String toString() {
    return name + inputs + " -> " + outputs;
  }

  private List<TensorInfo> ports(long program, int side) {
    List<TensorInfo> ports = new ArrayList<>();
    for (String portName : Native.texts(Native.portNames(program, index, side))) {
      ports.add(new TensorInfo(portName, Native.portLayout(program, index, side, ports.size())));
    }
    return Collections.unmodifiableList(ports);
  }

  /** A null name selects the first method. */
  static Method find(List<Method> methods, String name) {
    List<String> names = new ArrayList<>();
    for (Method method : methods) {
      if (name == null || method.name.equals(name)) {
        return method;
      }
      names.add(method.name);
    }
    throw DragonetException.invalid("the program has no method '" + name + "'; it has " + String.join(", ", names));
  }
}
