package opserve;

/** Arrays on the server: a file or a folder, or an upload. With an empty name, it is all the files or uploads. */
public sealed interface Place permits Input.Ref, Input.File {}
