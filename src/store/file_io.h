/*
 * file_io.h
 *	  Writes, reads and removes the queue's files.
 */
#ifndef FASTNOTIFY_FILE_IO_H
#define FASTNOTIFY_FILE_IO_H

typedef enum FileFault
{
	FAULT_WRITE,
	FAULT_READ,
	FAULT_DAMAGE,
	FAULT_MEMORY
} FileFault;

/* What went wrong.  Much of this runs where no error may be raised, so the caller reports. */
typedef struct FileProblem
{
	FileFault fault;
	int error; /* an errno, for reads and writes */
	uint64 number;
} FileProblem;

extern void file_io_get_ready(void);
extern bool file_write(uint64 number, const char *data, size_t length, FileProblem *problem);
extern size_t file_read(uint64 number, uint32 offset, char *data, size_t length,
						FileProblem *problem);
extern void file_stop_reading(void);
extern void file_remove(uint64 number);
extern void files_remove_all(void);
extern void file_report(int level, const FileProblem *problem);

#endif
