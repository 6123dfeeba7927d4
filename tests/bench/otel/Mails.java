import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.regex.Pattern;

/** mails.py in Java. */
public class Mails implements Comparator<Object> {
    static final Pattern ADDRESS = Pattern.compile("([\\w.]+)@(\\w+\\.)+\\w+");
    static long sink;

    static List<String> render() {
        List<String> mails = new ArrayList<>();
        for (int i = 0; i < 200; i++)
            mails.add(new StringBuilder("user").append(i * 7919 % 1000).append("@example.com")
                          .toString());
        return mails;
    }

    public int compare(Object a, Object b) {
        return ((String) a).compareTo((String) b);
    }

    static void rank(List<String> mails) {
        mails.sort(new Mails());
    }

    static void check(List<String> mails) {
        for (String mail : mails)
            sink += ADDRESS.matcher(mail).matches() ? 1 : 0;
    }

    static void serve() {
        List<String> mails = render();
        rank(mails);
        check(mails);
    }

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; System.out.println("ready"))
            for (int rounds = Integer.parseInt(line); rounds > 0; rounds--)
                serve();
    }
}
