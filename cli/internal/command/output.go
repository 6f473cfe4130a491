package command

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/yaml"
)

// format is the value of --output. It is empty for text.
type format string

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if value != "json" && value != "yaml" {
		return errors.New("give json or yaml")
	}
	*f = format(value)
	return nil
}

func addFormat(cmd *cobra.Command) *format {
	f := new(format)
	cmd.Flags().VarP(f, "output", "o", "json or yaml")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"json", "yaml"}, cobra.ShellCompDirectiveNoFileComp)))
	return f
}

// print writes the value in this format, or else the rows as a table.
func (f *format) print(out io.Writer, value any, rows [][]string) error {
	text, err := json.MarshalIndent(value, "", "  ")
	switch {
	case err != nil:
	case *f == "":
		return table(out, rows)
	case *f == "json":
		text = append(text, '\n')
	default:
		text, err = yaml.JSONToYAML(text)
	}
	if err == nil {
		_, err = out.Write(text)
	}
	return err
}

func table(out io.Writer, rows [][]string) error {
	var text strings.Builder
	for _, row := range rows {
		for i, cell := range row {
			if i > 0 {
				text.WriteByte('\t')
			}
			text.WriteString(plain(cell))
		}
		text.WriteByte('\n')
	}
	columns := printers.GetNewTabWriter(out)
	_, err := io.WriteString(columns, text.String())
	return errors.Join(err, columns.Flush())
}

// plain keeps text from a drive or a node from steering the terminal, or from starting a row of its own.
func plain(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}

func orNone(values ...string) string { return cmp.Or(strings.Join(values, ","), "<none>") }
