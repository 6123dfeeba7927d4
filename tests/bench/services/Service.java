import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;

/** service.py in Java. */
public class Service {
    static final Pattern ADDRESS = Pattern.compile("([\\w.]+)@(\\w+\\.)+\\w+");
    static long sink;

    static double now() {
        return ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() / 1e9;
    }

    static List<String> render() {
        List<String> mails = new ArrayList<>();
        for (int i = 0; i < 200; i++)
            mails.add(String.format("user%d@example.com", i * 7919 % 1000));
        return mails;
    }

    static void check_address(List<String> mails) {
        for (String mail : mails)
            sink += ADDRESS.matcher(mail).matches() ? 1 : 0;
    }

    public static void main(String[] args) throws Exception {
        for (List<String> mails = render();;) {
            double share = Double.parseDouble(Files.readString(Path.of(args[0]))), start = now();
            while (now() < start + 0.037 * (1 - share)) {
                mails = render();
                mails.sort(null);
            }
            while (share > 0 && now() < start + 0.037)
                check_address(mails);
        }
    }
}
