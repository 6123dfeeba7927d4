import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import javax.tools.ToolProvider;

/** Has javac compile its own sources, again and again. Argument: where they are. */
public class CompileForever {
    public static void main(String[] arguments) throws Exception {
        Path module = Path.of(arguments[0], "jdk.compiler");
        List<String> words = new ArrayList<>(List.of("-proc:none", "-nowarn", "--patch-module",
            "jdk.compiler=" + module, "-d", arguments[0] + "/classes"));
        Files.walk(module.resolve("com")).map(Path::toString).filter(name -> name.endsWith(".java"))
            .forEach(words::add);
        OutputStream nowhere = OutputStream.nullOutputStream();
        while (ToolProvider.getSystemJavaCompiler()
                   .run(null, nowhere, nowhere, words.toArray(new String[0])) == 0) {
        }
        throw new AssertionError("the sources are not this JDK's");
    }
}
