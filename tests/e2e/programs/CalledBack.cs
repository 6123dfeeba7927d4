// Has the standard library call it, and spends the given milliseconds there. With 0 it prints what
// the runtime itself says of its callers: their assembly, name, token and IL offset.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Runtime.InteropServices;

class CalledBack(int milliseconds) : IComparer<string>
{
    [DllImport("libc")]
    static extern long clock();

    public int Compare(string a, string b)
    {
        if (milliseconds == 0)
            foreach (StackFrame frame in new StackTrace().GetFrames())
            {
                var method = frame.GetMethod();
                Console.WriteLine($"{method.Module.Name} {method.DeclaringType.FullName}.{method.Name} " +
                                  $"{method.MetadataToken} {frame.GetILOffset()}");
            }
        for (long end = clock() + 1000 * milliseconds; clock() < end;) { }
        return 0;
    }

    static void Main(string[] arguments)
    {
        var comparer = new CalledBack(int.Parse(arguments[0]));
        new Lazy<int>(() => { Array.Sort(new string[2], comparer); return 0; }).Value.ToString();
        Console.WriteLine("done");
        Console.ReadLine();
    }
}
