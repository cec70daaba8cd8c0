package dev.dragonet.app.logic;

import java.math.BigDecimal;
import java.math.MathContext;
import java.time.ZonedDateTime;
import java.time.format.DateTimeFormatter;
import java.util.Locale;
import java.util.Map;
import java.util.function.IntSupplier;
import java.util.function.Supplier;

/** The tools that a model may call in the chat. None changes anything, so they need no consent. */
public final class Tools {
  private static final String ARITHMETIC = "'a': {'type': 'number'}, "
      + "'operator': {'type': 'string', 'enum': ['+', '-', '*', '/']}, 'b': {'type': 'number'}";
  static final String SCHEMAS = "["
      + String.join(", ", schema("clock", "Gives the local date and time.", "", ""),
          schema("battery", "Gives the charge of the battery.", "", ""),
          schema("calculate", "Does arithmetic on two numbers.", ARITHMETIC, "'a', 'operator', 'b'"))
      + "]";

  private final Supplier<ZonedDateTime> clock;
  private final IntSupplier batteryPercent;

  public Tools(Supplier<ZonedDateTime> clock, IntSupplier batteryPercent) {
    this.clock = clock;
    this.batteryPercent = batteryPercent;
  }

  /** A model may make up a name or an argument, so an error is returned to it as the result. */
  String run(String name, Map<String, Object> arguments) {
    switch (name) {
      case "clock": return clock.get().format(DateTimeFormatter.ofPattern("EEEE, yyyy-MM-dd HH:mm", Locale.US));
      case "battery":
        int percent = batteryPercent.getAsInt();
        return percent >= 0 ? percent + "%" : "The charge is unknown.";
      case "calculate": return calculate(arguments);
      default: return "There is no tool " + name + ". There are clock, battery and calculate.";
    }
  }

  private static String calculate(Map<String, Object> arguments) {
    BigDecimal result;
    try {
      // Small models often write a number as a string.
      BigDecimal a = new BigDecimal(String.valueOf(arguments.get("a")));
      BigDecimal b = new BigDecimal(String.valueOf(arguments.get("b")));
      switch (String.valueOf(arguments.get("operator"))) {
        case "+": result = a.add(b, MathContext.DECIMAL128); break;
        case "-": result = a.subtract(b, MathContext.DECIMAL128); break;
        case "*": result = a.multiply(b, MathContext.DECIMAL128); break;
        case "/": result = a.divide(b, MathContext.DECIMAL64); break;
        default: return "The operator must be one of + - * /.";
      }
    } catch (NumberFormatException notANumber) {
      return "Give a and b as numbers.";
    } catch (ArithmeticException undefined) {
      return "The result is undefined.";
    }
    // A large exponent would take a page of digits.
    return Math.abs(result.scale()) < 40 ? result.stripTrailingZeros().toPlainString() : result.toString();
  }

  private static String schema(String name, String description, String properties, String required) {
    String form = "{'type': 'function', 'function': {'name': '%s', 'description': '%s', "
        + "'parameters': {'type': 'object', 'properties': {%s}, 'required': [%s]}}}";
    return String.format(Locale.ROOT, form, name, description, properties, required).replace('\'', '"');
  }
}
