package opserve;

/** An array of a known format that the server cannot read, and why. */
public record Unreadable(String name, String detail) {}
