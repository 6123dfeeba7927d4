# Calls whose backtraces are known: see tests/runtimes/backtraces.py.
use utf8;
our $is_noting;
sub note {
    my ($level, $line, @frames) = (1, (caller 0)[2]);
    while (my @call = caller $level++) {
        next if $call[3] eq "(eval)" && !defined $call[6];
        unshift @frames, "$call[3]|$line";
        $line = $call[2];
    }
    unshift @frames, "(main)|$line" unless $::is_in_thread;
    utf8::encode(my $text = join "\t", @frames);
    print "$text\n";
}

sub leaf {
    my $count = shift // 40;
    note() if $is_noting;
    $count-- while $count > 0;
    return 0;
}

sub plain {
    leaf();
    leaf();
}

sub compare {
    leaf();
}

sub through_c {
    my @sorted = sort compare 1, 2;
    @sorted = sort { leaf() } 1, 2;
}

sub Größe::TIESCALAR { bless [], shift }
sub Größe::FETCH {
    eval { leaf() };
    leaf();
}

sub 函数::DESTROY {
    leaf();
}

tie my $tied, "Größe";
sub objects {
    my $value = $tied;
    bless [], "函数"; 1;
}

my $closure = sub {
    leaf();
};

sub closures {
    $closure->();
}

sub fail {
    die leaf(100);
}

sub exceptions {
    eval { fail() };
}

sub in_thread {
    $::is_in_thread = 1;
    leaf(100000);
}

sub threads {
    threads->create(\&in_thread)->join;
    leaf(100000);
}

sub descend {
    my $levels = shift;
    return $levels ? descend($levels - 1) : leaf(100000);
}

sub recursion {
    descend($ENV{LEVELS});
}

my $seconds = shift(@ARGV) / @ARGV;
for my $work (@ARGV) {
    my ($stop, $round) = ((times)[0] + $seconds, 0);
    while ($round % 16 != 15 || (times)[0] < $stop) {
        $is_noting = $round++ == 0;
        &$work;
    }
}
